"""Tests against real servers, and against simulators where none can run."""
