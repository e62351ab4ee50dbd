# The definitions of the JSON Schemas that `gatework schema` prints. A test holds their keys to the reader's.
pipeline:
  title: A gatework pipeline
  <<: &file {type: object, additionalProperties: false, patternProperties: {"^x-": {description: "Ignored, so it is a place for anchors."}}}
  properties:
    version: {description: The format's version., enum: [1, "1"]}
    name: {description: "The goal's id. The default is the file's stem.", <<: &text {type: [string, number, boolean, "null"]}}
    objective: {description: What the whole goal is for. `--objective` replaces it., <<: *text}
    params: {description: Named texts. `--set NAME=VALUE` replaces one., <<: &texts {type: [object, "null"], additionalProperties: *text}}
    concurrency: {description: Agents at once in this goal., default: 4, <<: &count {type: [integer, "null"], minimum: 1}}
    budget: {$ref: "#/definitions/budget"}
    memory: {description: "`off` keeps the goal out of the memory, both ways.", enum: ["on", "off", true, false]}
    notify:
      description: Run on the host when the goal pauses or ends, with its JSON on standard input.
      <<: &step {type: [object, string, array, "null"], additionalProperties: false, required: [run]}
      properties:
        run: {<<: &command {type: [string, number, boolean, array, "null"], items: *text}, description: "A string for `sh -c`, or a list to execute."}
        timeout: {default: 30s, <<: &duration {type: [string, number, "null"], examples: [90s, 30m, 2h]}}
    sandbox: {$ref: "#/definitions/sandbox"}
    defaults: {$ref: "#/definitions/node"}
    agents: {description: "`claude` and `codex` need no entry.", type: [object, "null"], additionalProperties: {$ref: "#/definitions/agent"}}
    nodes: {description: The work graph., type: object, additionalProperties: {$ref: "#/definitions/node"}}
    assembly:
      description: Checked last, on all the work together.
      <<: &mapping {type: [object, "null"], additionalProperties: false}
      required: [contract]
      properties:
        contract: &contract
          description: A contract, the path of a file that holds one, or a list of those to combine.
          if: {type: array}
          then: {minItems: 1, items: &oneContract {if: {type: object}, then: {$ref: "#/definitions/contract"}, else: {type: [string, "null"]}}}
          else: *oneContract
node:
  description: A piece of work with one owner. It needs `agent`, `task`, `contract`, and `owns` or `outputs`, of its own or from `defaults`.
  <<: *mapping
  properties:
    agent: {description: "Its owner, or a list of those that take over from one another.", examples: [claude, codex], <<: &list {type: [string, number, boolean, array, "null"], items: *text}}
    task: {description: What the owner is asked to do., <<: *text}
    kind: {description: "A `refactor` needs no new test, and a `migration` may rewrite the tests too.", enum: [change, refactor, migration, null]}
    needs: {description: Nodes whose accepted work it starts from., <<: *list}
    owns: {description: "Patterns of the paths that it may add, change or delete.", <<: *list}
    inputs: {description: What else its gate sees. The default is the whole tree., <<: *list}
    locks: {description: Nodes that name the same lock never run at once., <<: *list}
    contract: *contract
    attempts: {description: Calls of each of its agents before it is rejected., default: 3, <<: *count}
    timeout: {description: For one agent call., default: 30m, <<: *duration}
    approval: {description: Wait for a person once the gate has passed., <<: &flag {type: [boolean, "null"], default: false}}
    allow_empty: {description: Whether changing nothing may be put to the gate., <<: *flag}
    strays: {description: "With `drop`, changes outside `owns` are discarded and listed.", enum: [fail, drop, null]}
    on_stale: {description: "With `redo`, stale work always goes back to the agent.", enum: [verify, redo, null]}
    outputs: {description: "Paths that are gated and passed on, but never committed.", <<: *list}
    for_each:
      description: "One node for each item of a list, or for each folder that `dirs` matches."
      <<: *list
      type: [object, array, string, number, "null"]
      additionalProperties: false
      properties: {dirs: *list}
    setup: {description: Run in the workspace before the agent., <<: *command}
    diff_from: {description: A ref. The diff from the merge base with it is at $GATEWORK_DIFF., <<: *text}
    budget: {$ref: "#/definitions/budget"}
    delegate: {description: "Its agent gives a plan, not a change.", <<: *flag}
    decides: {description: The keys of the board's decisions that are its to make., <<: *list}
contract:
  title: A gatework contract
  <<: *file
  required: [checks]
  properties:
    intent: {description: What the checks are for., <<: *text}
    protect: {description: "Paths that no node may change, except those that this one needs.", <<: *list}
    hidden: {description: Committed files that no agent sees. Only hidden checks get them., <<: *list}
    covers: {description: "The paths that its checks are for. In a list, they are skipped for work that changes only what other contracts cover.", <<: *list}
    approval: {description: Paths whose change waits for a person., <<: *list}
    sandbox: {$ref: "#/definitions/sandbox"}
    handoff: {description: "With `required`, an attempt without a valid handoff fails.", enum: [optional, required]}
    checks:
      description: They run in order, and the first failure ends the gate.
      if: {type: array}
      then: {minItems: 1, items: {$ref: "#/definitions/anyCheck"}}
      else: {$ref: "#/definitions/anyCheck"}
anyCheck:
  if: {type: object}
  then: {if: {required: [review]}, then: {$ref: "#/definitions/review"}, else: {$ref: "#/definitions/check"}}
  else: *command
check:
  <<: *mapping
  required: [run]
  properties:
    name: {description: The default is the command., <<: *text}
    run: {description: "A string for `sh -c`, or a list to execute. It must exit with 0.", <<: *command}
    timeout: {default: 10m, <<: *duration}
    junit: {description: "Reports that this run must write, with a test passed and none failed.", <<: *list}
    min_tests: {description: Tests that must have passed in those reports., <<: *count}
    fails_before: {description: "It must fail without this node's work, or it proves nothing.", <<: *flag}
    hidden: {description: It gets the hidden files. The agent learns only its name and verdict., <<: *flag}
    blame: &blame {description: The node that mends it if it fails in the assembly., <<: *text}
    retries: {description: How often its failure runs the gate again., type: integer, minimum: 0, maximum: 20}
    expect: {description: "`fail` is for a node that writes tests first.", enum: [pass, fail]}
    proof: {description: "With `off`, its tests are not compared with those of the input.", enum: ["on", "off", true, false]}
review:
  <<: *mapping
  required: [review, rubric]
  properties:
    name: {description: The default is the reviewer's., <<: *text}
    review: {description: The agent that judges. It can't be the owner., <<: *text}
    rubric: {description: What it judges by., <<: *text}
    timeout: {default: 10m, <<: *duration}
    blame: *blame
agent:
  <<: *mapping
  properties:
    use: {description: The kind of program. Without one it is a plain command., enum: [claude, codex, acp]}
    run: {description: Its command., <<: *command}
    model: *text
    args: {description: More arguments for the program., <<: *list}
    env: {description: Variables to set., <<: *texts}
    pass_env: &passed {description: Variables of the submitter's to pass on. Their values are never stored., <<: *list}
    isolation: {description: "What confines it. With `none`, it runs as any program of yours does.", enum: [auto, none, bubblewrap, container]}
    access: &access {$ref: "#/definitions/access"}
    price:
      description: Dollars for a million tokens, for a program that reports no cost.
      <<: *mapping
      required: [input, output]
      properties: {input: &usd {type: [number, string, "null"], minimum: 0}, cached_input: *usd, output: *usd}
    silence: {description: How long it may print nothing., <<: *duration}
budget:
  description: Once a limit is reached, no further agent starts and the goal pauses.
  <<: *mapping
  properties:
    usd: *usd
    tokens: {<<: *count, minimum: 0}
    time: {description: "The time that agents run, summed.", <<: *duration}
    calls: {<<: *count, minimum: 0}
sandbox:
  description: Where checks run. With no `image` or `build`, they see the host's system folders, read-only.
  <<: *mapping
  properties:
    engine: {enum: [auto, docker, bubblewrap, kubernetes]}
    image: {description: An image with /bin/sh., <<: *text}
    build: {description: "A Dockerfile, in place of `image`.", <<: *text}
    tools: {description: "Programs that are found on the PATH, and lent to a sandbox with no image.", <<: *list}
    mount: {description: "Host folders, read-only at the same path. A change in one makes work stale.", <<: *list}
    env: {description: Variables for the checks., <<: *texts}
    network: *flag
    memory: {type: [string, number], default: 4GiB}
    disk: {description: What one check or one start of an agent may write., type: [string, number], default: 32GiB}
    cpus: {type: [number, string, "null"]}
    pids: {description: Processes and threads., default: 4096, <<: *count}
    prepare:
      description: Installs dependencies from package registries. Gates and agents start from what it leaves.
      <<: *step
      properties: {run: *command, inputs: {description: The only files that it sees., <<: *list}, pass_env: *passed, access: *access, timeout: *duration}
    warm:
      description: Fills build caches, once, on the base.
      <<: *step
      properties: {run: *command, pass_env: *passed, access: *access, timeout: *duration}
    services:
      description: Started fresh for each gate, and reachable only on its localhost.
      type: [object, "null"]
      additionalProperties:
        <<: *mapping
        required: [image]
        properties:
          image: *text
          env: *texts
          run: {description: In place of the image's own command., <<: *command}
          ready: {description: Run in the service until it passes., <<: *command}
          timeout: *duration
          user: {description: "The number of the user that it runs as, in place of the image's.", <<: *count}
    kubernetes:
      description: Where Jobs go, with that engine.
      <<: *mapping
      properties:
        context: {description: Of the kubeconfig. The default is its current one., <<: *text}
        namespace: {description: The default is the context's., <<: *text}
        service_account: {description: The pods'. They get no token of it., <<: *text}
        node_selector: {description: Labels that a node must have., <<: *texts}
        tolerations: {description: The keys of taints that pods tolerate., <<: *list}
        pull_secrets: {description: Secrets for pulling images., <<: *list}
        secrets: {description: "Variables for agents in pods, each as `secret` or `secret/key`.", <<: *texts}
        helper_image: {description: An image of BusyBox. It moves files in and out., default: "busybox:1.37", <<: *text}
        patience: {description: How long work waits for the cluster before its node is `error`., default: 10m, <<: *duration}
access:
  description: What is given beyond the defaults.
  <<: *mapping
  properties:
    read: {description: "Files and folders to read, each absolute or below `~`.", <<: *list}
    write: {description: Files and folders to read and write., <<: *list}
    hosts: {description: "Hosts to reach, such as example.com, *.example.com or localhost:8080. `*` opens the network.", <<: *list}
config:
  title: A user's own settings for gatework
  <<: *file
  properties:
    access: *access
    limits:
      <<: *mapping
      properties:
        agents: {description: "Agents at once, over all your goals and repositories.", default: 8, <<: *count}
        usd_per_day: {description: What all your agents may spend on one calendar day., <<: *usd}
        disk: {description: How much of layers each repository keeps between runs., type: [string, number, "null"], default: 2GiB}
    memory:
      <<: *mapping
      properties:
        share: {description: Whether what one repository's goals learn reaches the agents of every other., <<: *flag}
