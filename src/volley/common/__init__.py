"""What every layer needs: errors, files, settings, seeds and plug-ins. No TensorFlow."""
