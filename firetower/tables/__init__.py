"""Reading users' tables and turning them into typed rows."""
