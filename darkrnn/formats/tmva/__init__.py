"""The weight XML of ROOT TMVA's MethodDL."""

ACTIVATIONS = ("linear", "relu", "logistic", "tanh", "abs", "softsign", "gauss", "tanh")  # by TMVA's code
CELLS = {"RNNLayer": "rnn", "LSTMLayer": "lstm", "GRULayer": "gru"}

# Three tags for each gate, in document order. Each third is the gate's bias. The others do not hold what
# they say: they hold all the matrices that read the input, and then all those that read the state.
TAGS = {
    "rnn": [("InputWeights", "StateWeights", "Biases")],
    "lstm": [
        ("InputWeights", "InputStateWeights", "InputBiases"),
        ("ForgetWeights", "ForgetStateWeights", "ForgetBiases"),
        ("CandidateWeights", "CandidateStateWeights", "CandidateBiases"),
        ("OuputWeights", "OutputStateWeights", "OutputBiases"),
    ],
    "gru": [(f"{gate}Weights", f"{gate}StateWeights", f"{gate}Biases") for gate in ("Reset", "Update", "Candidate")],
}
