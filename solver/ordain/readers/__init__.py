"""One module or folder per input format, each giving a model object."""
