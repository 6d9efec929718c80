"""Scaling studies, their reports, and their Slurm jobs."""

ACTIVITIES = ("start", "read", "distribute", "compute", "collective", "wait", "write")
# The spans of a rank's timeline that count towards each activity.
ACTIVITY_OF = {
    "start": "start",
    "load": "start",
    "read": "read",
    "prepare": "read",
    "distribute": "distribute",
    "compute": "compute",
    "write": "write",
}
