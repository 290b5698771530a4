"""The MPI engine: one process for each mesh device."""
