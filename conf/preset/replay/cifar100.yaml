encoder: ${faircfl.edges_for:${model._target_},${scenario.kind}}
