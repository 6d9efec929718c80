"""Why a network answers as it does: its rules, its reasons for a row, and its columns."""
