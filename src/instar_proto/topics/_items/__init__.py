"""Items: the evidence for each, what that adds up to, and who may change one."""
