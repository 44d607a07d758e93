"""What every stage uses: array helpers, sort keys, hashing, exact arithmetic and flat trees."""
