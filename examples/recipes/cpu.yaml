# SmolLM2-135M learns to correct its one-line functions on lists, on one CPU core.
#   python examples/recipes/prepare_cpu.py
#   reflexion train examples/recipes/cpu.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: runs/cpu-data/train.jsonl
held_out: runs/cpu-data/held-out.jsonl
output: runs/cpu

# On a CPU every token counts, so the prompts are as short as can be.
prompts:
  reflexicoder: Answer, reflect, answer.
  code_format: ""
  code_names: ""
  code_checks: ""

reward:
  preset: ordered

warm_start:
  runs: runs/cpu-data/runs.jsonl
  sft:
    use_cpu: true
    bf16: false
    gradient_checkpointing: false
    max_length: 256
    num_train_epochs: 1
    per_device_train_batch_size: 2
    learning_rate: 2.0e-4
    logging_steps: 10

grpo:
  use_cpu: true
  bf16: false
  gradient_checkpointing: false
  max_steps: 8
  num_generations: 4
  per_device_train_batch_size: 4
  gradient_accumulation_steps: 4
  max_completion_length: 176
  temperature: 1.0
  learning_rate: 2.0e-5
  lr_scheduler_type: constant
  num_generations_eval: 1
  per_device_eval_batch_size: 40
  logging_steps: 1
  save_steps: 4
  save_total_limit: 1
