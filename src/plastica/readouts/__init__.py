"""From streamed features to a linear map. A new readout is one file, and one line in `recipes.schema.Readouts`."""
