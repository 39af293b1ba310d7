"""One module for each area's panels, beside their templates. Every `Panel` here is shown."""
