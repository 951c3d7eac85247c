"""What a posterior says about a plant's dynamics and about a control loop."""
