"""One module for each area's routes. Every `Api` in a module here is served."""
