"""The self-contained HTML report of an evaluation or a tournament."""
