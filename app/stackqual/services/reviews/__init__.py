"""What people and labs add to a verdict: findings, decisions, attestations and references."""
