"""The keys of a job, and the files and settings that give them."""
