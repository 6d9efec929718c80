"""Saving finished work, so that a run can resume."""
