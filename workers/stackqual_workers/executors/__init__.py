"""One executor for each kind of recipe. They see a spec and a workspace, never the ORM."""
