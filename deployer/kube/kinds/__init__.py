"""The kinds of object that are applied or judged in a way of their own."""
