"""`verify`: gates today's code on a recorded run."""
