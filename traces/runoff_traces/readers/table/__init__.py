"""Tables as people save them, whatever they hold: their files, cells, lists and limits."""
