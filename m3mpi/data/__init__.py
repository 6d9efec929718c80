"""From typed columns to the rows that learners take: roles, summaries and encoding."""
