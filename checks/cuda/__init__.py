"""Whether CUDA starts, and suits the job."""
