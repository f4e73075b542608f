"""Reading a step's jobspec and variables, and having Nomad parse them."""
