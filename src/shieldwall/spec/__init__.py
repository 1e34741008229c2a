"""What a user states: tasks, profiles, views, abstractions and requests."""
