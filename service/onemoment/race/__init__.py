"""Changes a scratch database between an action's read and its attempt, and reports what got through."""
