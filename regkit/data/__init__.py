"""Any kind of frame in; typed columns, levels and labels out."""
