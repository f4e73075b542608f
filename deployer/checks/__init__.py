"""Tests that a plan runs against what it deployed."""
