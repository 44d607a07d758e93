"""A fitted model: its record, its predictions, and the view of one of its trees."""
