"""The databases in which lessons are kept."""
