# Empty on purpose. Without --config, a quick tunnel would read the user's own file.
