"""FIR and ARX models, which weigh a window of the past."""
