# SmolLM2-135M learns from its own passing answers, on a CPU. docs/training.md has the four commands.
model: HuggingFaceTB/SmolLM2-135M-Instruct
output: runs/sft

warm_start:
  runs: runs/rows.jsonl
  sft:
    use_cpu: true
    bf16: false
    gradient_checkpointing: false
    max_steps: 6
    per_device_train_batch_size: 2
    learning_rate: 1.0e-4
    logging_steps: 2
