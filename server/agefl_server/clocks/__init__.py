"""A clock says when a round closes, what has arrived by then, and the fate of each job."""
