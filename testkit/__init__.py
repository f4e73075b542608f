"""What all tests share: running deployer in a process of its own or in the test's, and installing programs."""
