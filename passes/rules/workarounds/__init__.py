"""Ways round what one consumer lacks or gets wrong, although the opset has it."""
