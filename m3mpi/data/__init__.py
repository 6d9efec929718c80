"""Reading tables, and encoding their columns for the learners."""
