package transport

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
)

// consolePassword tells nothing of the key, so whoever reads the console cannot administer the cluster.
func consolePassword(seed []byte) string {
	mac := hmac.New(sha256.New, seed)
	mac.Write([]byte("pgmm console password v1"))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// ConsolePassword opens the row contents in any node's console.
func (k *Keys) ConsolePassword() string { return k.ring.Load().passwords[0] }

// OpensConsole reports whether a password derives from an accepted secret.
func (k *Keys) OpensConsole(password string) bool {
	return slices.ContainsFunc(k.ring.Load().passwords, func(p string) bool { return hmac.Equal([]byte(p), []byte(password)) })
}
