"""The dependences of a program, and what they leave its loops free to do."""
