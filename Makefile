GO       ?= go
PREFIX   ?= /usr/local
# Cluster tests mostly wait, so more of them run at once than there are cores.
PARALLEL ?= 4
GOTEST    = $(GO) test -count=1 -parallel=$(PARALLEL) -timeout=90m $(if $(RACE),-race) $(TESTFLAGS)

.PHONY: build install demo postgres test storm chaos mutants bench lint clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags "-X pgmm/internal/version.release=$(VERSION:v%=%)" -o bin/ ./cmd/mmnode ./cmd/mmctl

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install bin/mmnode bin/mmctl "$(DESTDIR)$(PREFIX)/bin"

demo: build
	CGO_ENABLED=0 $(GO) run -trimpath ./internal/demo -bin bin

test: postgres
	$(GOTEST) ./...

# Finds PostgreSQL, or gets it, and prints where it is.
postgres:
	@$(GO) run ./internal/localpg/getpg

storm: postgres
	$(GOTEST) -v -timeout=0 ./test -run TestStorm -storm.rounds=$(or $(ROUNDS),100) -storm.seed=$(or $(SEED),0)

# With FAULTS it runs only the random faults, and not the loss of the leader at each step.
chaos: postgres
	$(GOTEST) -v -timeout=0 ./test -run '^TestChaos$(if $(FAULTS),$$)' -chaos.long \
		-chaos.nodes='$(or $(NODES),3 5)' -chaos.faults=$(or $(FAULTS),252) -chaos.seed=$(or $(SEED),0)

mutants: postgres
	$(GO) run ./internal/mutants

bench: build postgres
	$(GO) run ./internal/bench -bin bin -json bin/bench.json $(BENCHFLAGS)

# A shared cache would hold the paths of another checkout, whose nolint comments cannot be read.
lint:
	$(GO) vet ./...
	GOLANGCI_LINT_CACHE="$(CURDIR)/.cache/lint" golangci-lint run

clean:
	rm -rf bin dist .cache

include packaging/dist.mk
