encoder: ${faircfl.edges_for:${model._target_}}
