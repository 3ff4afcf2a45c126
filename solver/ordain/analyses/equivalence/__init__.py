"""Do two versions of a program leave the same values in their results?"""
