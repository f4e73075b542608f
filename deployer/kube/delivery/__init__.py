"""Planning a change, showing it and applying it."""
