"""Every use of a dependency's private API, so that a rename breaks one feature and says so."""
