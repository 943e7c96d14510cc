_target_: continual.methods.joint.Joint
