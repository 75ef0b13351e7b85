"""One executor for each kind of recipe. Each gets a recipe and a workspace, and uses no ORM."""
