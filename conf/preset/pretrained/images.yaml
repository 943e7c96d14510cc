# The usual 32 pixels would throw away what a pretrained model can see.
size: ${faircfl.when:${oc.select:model.size,null},${oc.select:model.size,null},224}
