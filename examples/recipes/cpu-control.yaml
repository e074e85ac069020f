# The control for cpu.yaml: the same supervised steps, on the reference solutions alone.
#   python examples/recipes/prepare_cpu.py
#   reflexion train examples/recipes/cpu-control.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
output: runs/cpu-control

warm_start:
  runs: runs/cpu-data/answers.jsonl
  sft:
    use_cpu: true
    bf16: false
    gradient_checkpointing: false
    num_train_epochs: 1
    per_device_train_batch_size: 2
    learning_rate: 2.0e-4
