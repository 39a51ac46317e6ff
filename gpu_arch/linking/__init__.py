"""Whether the libraries of an environment hold together, read from disk. Nothing is imported.

`facts` has the results, as plain values. `inspection` reads them.
"""
