"""The patch operator, which runs ``GMMConv`` and ``PatchConv``."""
