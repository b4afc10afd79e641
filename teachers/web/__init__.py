"""The labelling page: its server, database, queue and rendering."""
