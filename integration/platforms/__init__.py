"""Every target behind one interface, so that one test can hold them all to a promise. Start at base.py."""
