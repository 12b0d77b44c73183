"""The default store: one file, shared by the processes of one machine."""
